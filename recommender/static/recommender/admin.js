// Follows a run's progress, and reloads the overview when it ends.
"use strict";
{
  const box = document.getElementById("rec-progress");

  async function poll() {
    try {
      const { running } = await (await fetch(box.dataset.url)).json();
      if (!running) return location.reload();
      if (running.done !== "0") box.querySelector("progress").value = running.done;
      box.querySelector("[role=status]").textContent = running.text;
    } catch {
      // The server may be restarting: ask again.
    }
    setTimeout(poll, 1000);
  }

  setTimeout(poll, 500);
}
