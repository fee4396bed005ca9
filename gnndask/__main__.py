from gnndask.cli.main import main

main()
