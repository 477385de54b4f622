from freshper.tuning.searches import TRIALS as TRIALS  # MOVED
from freshper.tuning.searches import search_folder as search_folder  # MOVED
