FROM python:3.13-slim

WORKDIR /source
COPY requirements-extras.txt .
RUN pip install --no-cache-dir --requirement requirements-extras.txt
COPY . .
RUN pip install --no-cache-dir --no-deps . \
    && useradd --create-home agentstate \
    && install --directory --owner agentstate /files /home/agentstate/.cache

USER agentstate
WORKDIR /home/agentstate
EXPOSE 8000
ENTRYPOINT ["agentstate"]
CMD ["web", "--host", "0.0.0.0"]
