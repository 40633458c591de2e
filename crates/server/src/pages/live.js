// Fetches the page again, and swaps the live parts that have changed. `data-pace` asks for that more often, in seconds.
const FOCUSABLE = "a, button, [tabindex]";
const notice = document.getElementById("stale");
const parts = () => document.querySelectorAll("[data-live]");
// What the server last sent for each part.
const sent = new Map([...parts()].map((part) => [part.id, part.innerHTML]));
let currentAt = new Date();

function swap(part, fresh) {
  // The keyboard's place and the scrolling stay, and so does text that is being selected.
  const selection = getSelection();
  if (fresh.innerHTML === sent.get(part.id) || (!selection.isCollapsed && part.contains(selection.anchorNode))) return;
  const before = [...part.querySelectorAll(FOCUSABLE)];
  const focused = before.indexOf(document.activeElement);
  const scrolled = [...part.querySelectorAll("[tabindex]")].map((box) => [box.scrollLeft, box.scrollTop]);
  sent.set(part.id, fresh.innerHTML);
  part.replaceChildren(...fresh.childNodes);
  part.querySelectorAll("[tabindex]").forEach((box, place) => scrolled[place] && box.scrollTo(...scrolled[place]));
  if (focused >= 0) {
    const after = [...part.querySelectorAll(FOCUSABLE)];
    const same = after.find((item) => item.href && item.href === before[focused].href);
    (same ?? after[focused])?.focus({ preventScroll: true });
  }
}

async function refresh() {
  try {
    const answer = await fetch(location.href, { signal: AbortSignal.timeout(30_000) });
    if (!answer.ok) throw new Error(answer.status === 401 ? "You are signed out; run `feira open`" : "The broker refuses this page");
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    for (const part of parts()) {
      const fresh = page.getElementById(part.id);
      if (fresh) swap(part, fresh);
    }
    [currentAt, notice.hidden] = [new Date(), true];
  } catch (error) {
    const cause = error.name === "Error" ? error.message : "The broker does not answer";
    [notice.textContent, notice.hidden] = [`${cause}. This is how things stood at ${currentAt.toLocaleTimeString()}.`, false];
  }
}

(async () => {
  // A page that shows a form's faults would only be refused again.
  while (parts().length > 0 && !document.querySelector(".field .fault")) {
    const pace = document.querySelector("[data-pace]")?.dataset.pace ?? 4;
    await new Promise((wake) => setTimeout(wake, pace * 1000));
    if (!document.hidden) await refresh();
  }
})();
