from earpiece.evaluation.tasks import DEFAULT_PROMPT as DEFAULT_PROMPT
