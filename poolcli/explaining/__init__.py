"""Why is a result wrong?"""
