"""What torch.profiler prints, exports and holds, as profiles. Nothing here imports torch."""
