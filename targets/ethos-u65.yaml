# The U65 is faster than the U55, and runs the same operators within the same limits.
version: 1
name: ethos-u65
summary: Arm Ethos-U65, through Vela
extends: ethos-u55
