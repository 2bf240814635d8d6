"""A Hugging Face model run on this machine."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from xpdeval._extras import require, usable_device
from xpdeval.metrics.judge.endpoint import NoReply
from xpdeval.metrics.judge.prompt import read_answer


@dataclass(frozen=True)
class LocalModel:
    """Call it with a prompt. Decoding is greedy, so the reply needs no seed."""

    name: str
    device: str
    max_tokens: int

    def __post_init__(self) -> None:
        _loaded(self.name, self.device)  # A wrong name is the user's error, not a failed question.

    def __call__(self, prompt: str) -> str:
        tokenizer, network = _loaded(self.name, self.device)
        templated = bool(getattr(tokenizer, "chat_template", None))
        if templated:
            messages = [{"role": "user", "content": prompt}]
            prompt = tokenizer.apply_chat_template(
                messages, tokenize=False, add_generation_prompt=True
            )

        def encoded(text: str) -> Any:
            inputs = tokenizer(text, return_tensors="pt", add_special_tokens=not templated)
            room = getattr(network.config, "max_position_embeddings", None)
            if room and inputs["input_ids"].shape[1] + self.max_tokens > room:
                raise NoReply(f"the equations do not fit in the model's {room} tokens")
            return {key: inputs[key].to(self.device) for key in ("input_ids", "attention_mask")}

        def continued(text: str, count: int, allowed: list[int] | None = None) -> Any:
            inputs = encoded(text)
            tokens = network.generate(
                **inputs,
                max_new_tokens=count,
                do_sample=False,
                pad_token_id=tokenizer.pad_token_id or tokenizer.eos_token_id,
                prefix_allowed_tokens_fn=(lambda *_: allowed) if allowed else None,
            )[0]
            start = 0 if network.config.is_encoder_decoder else inputs["input_ids"].shape[1]
            return tokens[start:]

        tokens = continued(prompt, self.max_tokens)
        reply = str(tokenizer.decode(tokens, skip_special_tokens=True))
        cut = len(tokens) >= self.max_tokens and int(tokens[-1]) not in tokenizer.all_special_ids
        if not cut and read_answer(reply) is not None:
            return reply
        # Asking again would give the same words, so the model is made to end with one of the two.
        spellings = (tokenizer.encode(w, add_special_tokens=False) for w in (" yes", " no"))
        allowed = [tokens[0] for tokens in spellings if len(tokens) == 1]
        if len(allowed) < 2:
            if cut:
                raise NoReply("the reply was cut off; raise max_tokens=", replied=True)
            return reply
        tokens = continued(f"{prompt}{reply}\nAnswer:", 1, allowed)
        answer = tokenizer.decode(tokens, skip_special_tokens=True)
        return f"{reply} [made to choose]\nAnswer: {answer}"


@lru_cache(maxsize=1)
def _loaded(name: str, device: str) -> tuple[Any, Any]:
    torch = require("torch", extra="llm")
    transformers = require("transformers", extra="llm")
    on_cpu = usable_device(device, extra="llm").type == "cpu"
    # Neither code from the model's repository nor pickled weights are ever run.
    try:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        kind = "AutoModelForSeq2SeqLM" if config.is_encoder_decoder else "AutoModelForCausalLM"
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        network = getattr(transformers, kind).from_pretrained(
            name, trust_remote_code=False, use_safetensors=True
        )
    except (OSError, ValueError) as error:
        raise ValueError(
            f"The Hugging Face model {name!r} cannot be loaded: {str(error).splitlines()[0]}\n"
            "Name a model or a folder with safetensors weights, or pass endpoint= for a served one."
        ) from None
    # Half precision is many times slower on most CPUs.
    precision = torch.float32 if on_cpu else None
    return tokenizer, network.to(device=device, dtype=precision).eval()
