from agentstate.demo import analysis, loans, support

# In the order in which they are offered.
support_agent = support.support
loan_agent = loans.loans
analysis_agent = analysis.analyst
