"""The method of lines on finite differences, behind `numerics.walls.WallEngine`."""
