"""Small files in the shapes that harnesses write."""

import json
import zipfile


def write_lines(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), "utf-8")
    return path


def user(text):
    return {"role": "user", "content": text}


def output_text(text):
    content = [{"type": "output_text", "text": text}]
    return {"type": "message", "role": "assistant", "content": content}


def gym_row(task, repeat, prompt="Hello", reply="Hi", *, id="made-up", seed=None, **fields):
    metadata = None if seed is None else {"extra_body": json.dumps({"seed": seed})}
    output = [output_text(reply)] if isinstance(reply, str) else reply
    return {
        "responses_create_params": {"input": [user(prompt)], "metadata": metadata},
        "response": {"id": id, "model": fields.pop("model", "m"), "output": output},
        "reward": 1.0,
        "mask_sample": False,
        "agent_ref": {"name": "agent"},
        "_ng_task_index": task,
        "_ng_rollout_index": repeat,
        **fields,
    }


def skills_row(prompt="Hello", reply="Hi", **fields):
    return {"messages": [user(prompt)], "generation": reply, "is_correct": True, **fields}


def inspect_sample(task, epoch, value, prompt="Hello", reply="Hi", id=None, **fields):
    said = {"role": "assistant", "content": reply}
    return {
        "id": task,
        "epoch": epoch,
        "messages": [user(prompt), said],
        "output": {"choices": [{"message": said}], "response_id": id},
        "scores": {"match": {"value": value}},
        **fields,
    }


def write_inspect_log(path, samples, task="quiz", compression=zipfile.ZIP_DEFLATED):
    path.parent.mkdir(parents=True, exist_ok=True)
    about = {"task": task, "model": "openai-api/earpiece/m"}
    header = {"version": 2, "status": "success", "eval": about}
    if path.suffix == ".json":
        path.write_text(json.dumps({**header, "samples": samples}, indent=2))
        return path
    with zipfile.ZipFile(path, "w", compression) as archive:
        archive.writestr("header.json", json.dumps(header))
        for sample in samples:
            name = f"samples/{sample['id']}_epoch_{sample['epoch']}.json"
            archive.writestr(name, json.dumps(sample))
    return path


def lm_eval_row(doc, prompt="Hello", replies=("Hi",), filter="none", **metrics):
    return {
        "doc_id": doc,
        "arguments": {"gen_args_0": {"arg_0": [json.dumps([user(prompt)])], "arg_1": {}}},
        "resps": [list(replies)],
        "filtered_resps": list(replies[:1]),
        "filter": filter,
        "metrics": list(metrics),
        **metrics,
    }


def lmms_eval_row(doc, prompt="Hello", reply="Hi", **metrics):
    return {"doc_id": doc, "target": "7", "filtered_resps": reply, "input": prompt, **metrics}
