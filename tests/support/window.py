"""An X program that fills the screen, and prints each event that it receives. It has a red square at (1500, 900)."""

import json
import tkinter


def report(*words):
    print(json.dumps(words), flush=True)


def held(event):
    return [name for name, mask in (("shift", 1), ("ctrl", 4)) if event.state & mask]


window = tkinter.Tk()
window.geometry(f"{window.winfo_screenwidth()}x{window.winfo_screenheight()}+0+0")
canvas = tkinter.Canvas(window, background="white", highlightthickness=0)
canvas.pack(fill="both", expand=True)
canvas.create_rectangle(1490, 890, 1510, 910, fill="red", width=0)
canvas.bind("<ButtonPress>", lambda event: report("down", event.num, event.x_root, event.y_root, *held(event)))
canvas.bind("<ButtonRelease>", lambda event: report("up", event.num, event.x_root, event.y_root))
canvas.bind("<Double-Button-1>", lambda event: report("double"))
canvas.bind("<B1-Motion>", lambda event: report("dragged"))
window.bind("<KeyPress>", lambda event: report("key", event.keysym, event.char, *held(event)))
window.bind("<KeyRelease>", lambda event: report("released", event.keysym))
window.wait_visibility()
window.focus_force()
window.update()
report("ready")
window.mainloop()
