"""Graphs of operators, and their lowering to a plan. Every front end makes one."""
