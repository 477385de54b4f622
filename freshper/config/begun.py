def keys_left_off(folders: object) -> dict[str, object]:  # MOVED: drop the call
    return {}  # MOVED
