# @package _global_
# What every command has. Hydra only composes the settings: the commands make their own folders.
json: false
