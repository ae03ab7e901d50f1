"""The steps of an agent's conversation.

`models` calls the model and `tools` carries out its calls, each as an effect that survives a crash. `outside`
launches another coding agent in their place, and `metering` serves that agent's model calls. Every model call
of either kind passes `admission`.
"""
