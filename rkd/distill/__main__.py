import sys

from rkd.cli import main

main(["distill", *sys.argv[1:]])
