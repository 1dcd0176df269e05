version: 1
name: ethos-u55
summary: Arm Ethos-U55
extends: parts/ethos-u
sources:
  vela: Vela 5.2.0, SUPPORTED_OPS.md
