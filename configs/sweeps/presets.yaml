about: The method as specified, and the three presets that are made from it.
arms:
  stealthrl_small: {extends: stealthrl_small}
  conservative: {extends: conservative}
  aggressive: {extends: aggressive}
  fairness_first: {extends: fairness_first}
