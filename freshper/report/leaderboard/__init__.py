# MOVED: this folder goes once benchmarks/ties.py imports analysis.statistics
