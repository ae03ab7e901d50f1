// Comments on the diff's lines. They are kept in the tab, and sent with the form that has `data-comments`.

const commentsField = () => document.querySelector("[data-comments]");
let commentsKey, shownCommit;

function addComment(row, text = "") {
  if (row.nextElementSibling?.matches(".comment")) return row.nextElementSibling.firstChild;
  const area = Object.assign(document.createElement("textarea"), { value: text, rows: 2 });
  area.placeholder = "What should change here? Leave it empty to remove the comment.";
  area.ariaLabel = `Comment on line ${row.dataset.line}`;
  const comment = Object.assign(document.createElement("div"), { className: "comment" });
  comment.append(area);
  row.after(comment);
  return area;
}

function writtenComments() {
  return all(".comment textarea").filter((area) => area.value.trim()).map((area) => {
    const { dataset: { side, line }, textContent: code } = area.parentNode.previousElementSibling;
    return { path: area.closest("[data-path]").dataset.path, side, line: Number(line), text: area.value, code };
  });
}

function showCommentCount() {
  const count = writtenComments().length, field = commentsField();
  const words = `${count} comment${count === 1 ? "" : "s"}`;
  const send = document.getElementById("send-comments");
  send.hidden = !(count && field);
  if (!field) return;
  send.textContent = `Send ${words}…`;
  send.dataset.opens = field.closest("dialog").id;
  field.form.querySelector("[data-comment-count]").textContent = count
    ? `With ${words} on the diff.`
    : "To comment on a line of the diff, click its number.";
}

function restoreComments() {
  const { comments: key, commit } = commentsField()?.dataset ?? {};
  // A diff with comments is not updated, so a newer commit needs a fresh page.
  if (commentsKey && commit !== shownCommit && all(".comment, .cursor").length) return location.reload();
  [commentsKey, shownCommit] = [key, commit];
  document.body.classList.toggle("takes-comments", Boolean(key));
  if (!document.getElementById("send-comments")) return;
  for (const { path, side, line, text, code } of JSON.parse(sessionStorage.getItem(`comments ${key}`) ?? "[]")) {
    const file = all("#changes [data-path]").find((each) => each.dataset.path === path);
    const row = file?.querySelector(`[data-side="${side}"][data-line="${line}"]`);
    // The commit changes when a result is accepted, so a comment stays for as long as its line does.
    if (row?.textContent === code) addComment(row, text), (file.open = true);
  }
  showCommentCount();
}
restoreComments();
on("htmx:after:swap", restoreComments);

on("click", ({ target }) => {
  if (commentsKey && target.matches("#changes [data-line] > i")) addComment(target.parentNode).focus();
});

on("input", ({ target }) => {
  if (!target.closest(".comment")) return;
  sessionStorage.setItem(`comments ${commentsKey}`, JSON.stringify(writtenComments()));
  showCommentCount();
});

on("focusout", ({ target }) => {
  if (target.matches(".comment textarea") && !target.value.trim()) setTimeout(() => target.parentNode.remove());
});

on("htmx:config:request", ({ detail: { ctx } }) => {
  if (ctx.sourceElement !== commentsField()?.form) return;
  ctx.request.body.set("comments", JSON.stringify(writtenComments(), ["path", "side", "line", "text"]));
});

on("comments:sent", () => {
  sessionStorage.removeItem(`comments ${commentsKey}`);
  for (const comment of all(".comment")) comment.remove();
  showCommentCount();
});

// A diff has too many lines for a tab stop each. From a file's heading, the arrow keys go through its lines.
document.addEventListener("keydown", (event) => {
  const { key, target } = event, file = target.closest("#changes [data-path]");
  if (!(file?.open && commentsKey) || event.ctrlKey || event.metaKey || event.altKey) return;
  if (target.closest(".comment")) return key === "Escape" && focusRow(target.parentNode.previousElementSibling);
  const rows = all("[data-line]", file), step = { ArrowDown: 1, j: 1, ArrowUp: -1, k: -1 }[key];
  const next = step && rows[rows.indexOf(target) + step];
  if (next) focusRow(next);
  else if (rows.includes(target) && (key === "Enter" || key === "c")) addComment(target).focus();
  else return;
  event.preventDefault();
}, { capture: true });

function focusRow(row) {
  for (const other of all(".cursor")) other.classList.remove("cursor");
  row.classList.add("cursor");
  row.tabIndex = -1;
  row.focus();
}
