from agentstate.demo import analysis, assistant, loans, migration, support

# In the order in which they are offered.
support_agent = support.support
loan_agent = loans.loans
analysis_agent = analysis.analyst
memory_agent = assistant.assistant
migration_agent = migration.migrator
