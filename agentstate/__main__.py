from agentstate.commands.main import main

main()
