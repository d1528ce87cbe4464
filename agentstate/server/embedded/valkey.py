import subprocess

import redis

from agentstate.server.embedded.programs import program
from agentstate.server.embedded.service import HOST, Service


class Valkey(Service):
    name = "valkey"

    @property
    def url(self) -> str:
        return f"redis://:{self.password}@{HOST}:{self.port}/0"

    def launch(self, lock: int) -> subprocess.Popen:
        # In a file, the password stays out of the process list. Nothing here needs saving.
        config = self.folder.write_private(
            "valkey.conf",
            f'bind {HOST}\nport {self.port}\nrequirepass "{self.password}"\nsave ""\n',
        )
        return self.spawn([program("valkey-server"), config], pass_fds=[lock], cwd=config.parent)

    def answers(self) -> bool:
        try:
            with redis.Redis.from_url(self.url, socket_timeout=2) as client:
                return bool(client.ping())
        except redis.RedisError:
            return False
