from agentstate.demo import loans, support

# In the order in which they are offered.
support_agent = support.support
loan_agent = loans.loans
