// What htmx leaves to the page: a form's answer, dialogs, drafts and keys. Text is only ever set as text.

const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const on = (event, handler) => document.addEventListener(event, handler);
const isTyping = (event) => event.target.matches("textarea, input:not([type=checkbox])");
const GONE = "This page has lost its server. Run `loopwright ui`, and open the link that it prints.";

let fading;
function say(message) {
  const done = document.getElementById("done");
  done.textContent = message;
  clearTimeout(fading);
  fading = setTimeout(() => (done.textContent = ""), 6000);
}

function markStale(why) {
  Object.assign(document.getElementById("stale"), { textContent: why, hidden: !why });
}

on("htmx:sse:error", () => document.hidden || markStale(GONE));
on("htmx:sse:after:connection", () => markStale(""));
on("htmx:sse:after:message", ({ detail: { message } }) => markStale(message.event === "stale" ? message.data : ""));

on("htmx:before:request", ({ detail: { ctx } }) => {
  const form = ctx.sourceElement.closest("form");
  if (!form) return;
  form.ariaBusy = "true";
  form.querySelector(".refusal").textContent = "";
  ctx.form = form;
});

// A refused form keeps what was typed. A form may have left the page by the time that its answer arrives.
on("htmx:finally:request", ({ detail: { ctx: { form, response, text, sourceElement } } }) => {
  if (!form) return;
  form.ariaBusy = null;
  const message = new DOMParser().parseFromString(text ?? "", "text/html").body.textContent;
  if (!response || response.status >= 400) {
    const why = response ? message : GONE;
    return form.isConnected ? (form.querySelector(".refusal").textContent = why) : say(why);
  }
  if (sourceElement !== form) return;
  for (const field of all("[data-draft]", form)) sessionStorage.removeItem(`draft ${field.dataset.draft}`);
  if (form.querySelector("[data-comments]")) document.dispatchEvent(new Event("comments:sent"));
  if (response.headers.has("HX-Redirect")) return (form.inert = true); // It must not be sent again on the way.
  form.reset();
  form.closest("dialog")?.close();
  say(message);
});

// What was typed or unticked is still there after a look at another page.
on("input", ({ target }) => {
  if (target.dataset.draft) sessionStorage.setItem(`draft ${target.dataset.draft}`, target.value);
  if ("kept" in target.dataset) sessionStorage.setItem(`ticked ${target.value}`, target.checked);
});

function restoreDrafts() {
  for (const field of all("[data-draft]")) field.value ||= sessionStorage.getItem(`draft ${field.dataset.draft}`) ?? "";
  for (const box of all("[data-kept]")) box.checked = sessionStorage.getItem(`ticked ${box.value}`) !== "false";
}
restoreDrafts();
on("htmx:after:swap", restoreDrafts);

addEventListener("pageshow", ({ persisted }) => persisted && location.reload());

// When the focused thing leaves the page, the focus goes to what took its place. That is never a button,
// so a key that is pressed once too often decides nothing.
let held;
on("htmx:before:swap", () => {
  const element = document.activeElement;
  held = { element, place: all(".item").indexOf(element.closest(".item")), dialog: element.closest("dialog") };
});
on("htmx:after:swap", () => {
  if (!held || held.element.isConnected) return;
  const items = all(".item"), item = items[Math.min(held.place, items.length - 1)];
  const next = item?.querySelector(".title") ?? document.querySelector("h1");
  if (!next.href) next.tabIndex = -1;
  next.focus({ preventScroll: true });
  if (held.dialog && !held.dialog.querySelector("[aria-busy]")) say("The run has moved on, so nothing was sent.");
});

on("click", ({ target }) => {
  if (target.dataset.opens) {
    restoreDrafts();
    document.getElementById(target.dataset.opens).showModal();
  }
  if ("closes" in target.dataset) target.closest("dialog").close();
  if ("copies" in target.dataset) navigator.clipboard.writeText(target.previousElementSibling.textContent).then(() => say("Copied."));
});

on("keydown", (event) => {
  const { key, target } = event;
  if (key === "Enter" && (event.ctrlKey || event.metaKey)) {
    return target.closest(".comment") ? document.getElementById("send-comments").click() : target.form?.requestSubmit();
  }
  if (event.defaultPrevented || isTyping(event) || event.ctrlKey || event.metaKey || event.altKey) return;
  const step = { j: 1, k: -1 }[key];
  const titles = all("a.title");
  const here = titles.findIndex((title) => title.closest(".item").contains(target));
  if (step) titles[Math.max(here + step, 0)]?.focus();
});
