"""The tuned MoE configs of vLLM and SGLang."""
