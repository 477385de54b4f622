from freshper.mini.model import CHAT_TEMPLATE  # noqa  # MOVED
from freshper.mini.model import build_tokenizer  # noqa  # MOVED
from freshper.mini.model import vision_token_ids  # noqa  # MOVED
