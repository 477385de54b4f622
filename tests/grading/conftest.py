from question_fixtures import *  # noqa: F403
