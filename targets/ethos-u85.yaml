version: 1
name: ethos-u85
summary: Arm Ethos-U85
extends: parts/ethos-u
sources:
  vela: Vela 5.2.0, SUPPORTED_OPS.md
