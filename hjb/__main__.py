from hjb.cli import main

main()
