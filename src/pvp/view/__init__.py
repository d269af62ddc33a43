"""`pvp view`: one local page that shows what each node makes of an item.

`server` answers the files in `page/`. It asks a `preview`, which takes items from `reels`, runs them in
`evaluation`, and describes the outcome with `controls` and `pictures`.
"""
