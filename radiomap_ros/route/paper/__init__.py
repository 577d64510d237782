"""Segment matching by Dempster-Shafer evidence, with no memory of position.

After "An Invisible Salient Landmark Approach to Locating Pedestrians for Predesigned Business Card
Route of Pedestrian Navigation", whose equations and tables the comments cite.
"""
