"""From a batch in any layout to statistics of its rollouts.

``layout`` and ``column`` hide how a batch is stored, ``responses`` finds the response tokens, and
``rollouts`` gives one number per rollout. ``statistics``, ``groups`` and ``samples`` read those.
"""
