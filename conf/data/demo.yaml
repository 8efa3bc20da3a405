# Six classes of patterns, drawn as JPEG files into the user's cache folder on first use.
defaults:
  - root
  - _self_

name: demo
