from freshper.engines.meter import peak_bytes as peak_bytes  # MOVED
