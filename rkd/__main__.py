from rkd.cli import main

main()
