// Conveniences only: every page works without this file.

const QUIETLY = { "X-Refresh": "1" };
const SAVE_DELAY_MS = 800;
const editor = document.getElementById("editor");
const script = editor?.elements.script;

function guardForms() {
  addEventListener("submit", (event) => {
    const form = event.target;
    if (form.ariaBusy || (form.dataset.confirm && !confirm(form.dataset.confirm))) event.preventDefault();
    else form.ariaBusy = "true";
  });
  addEventListener("pageshow", () => document.querySelectorAll("form").forEach((form) => (form.ariaBusy = null)));
  addEventListener("change", ({ target }) => {
    const { mostBytes, tooLarge } = target.dataset;
    if (mostBytes) target.setCustomValidity(target.files[0]?.size > Number(mostBytes) ? tooLarge : "");
  });
}

// A part with data-refresh is replaced by its newer self, for as long as that asks for it.
function keepFresh(part) {
  if (!part?.dataset.refresh) return;
  setTimeout(async () => keepFresh(document.hidden ? part : await refreshed(part)), part.dataset.refresh * 1000);
}

async function refreshed(part) {
  const response = await fetch(part.dataset.address, { headers: QUIETLY }).catch(() => null);
  const page = new DOMParser().parseFromString((await response?.text().catch(() => "")) ?? "", "text/html");
  const fresh = page.getElementById(part.id);
  document.getElementById("stale")?.toggleAttribute("hidden", Boolean(fresh));
  if (response?.redirected) location.assign(part.dataset.address); // The login has ended.
  const isInUse = part.matches(":active") || (!getSelection().isCollapsed && getSelection().containsNode(part, true));
  if (!fresh || isInUse) return part;
  const focused = part.contains(document.activeElement) && document.activeElement.id;
  part.replaceWith(fresh);
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
  return fresh;
}

function goToError() {
  const place = document.querySelector("[data-line]")?.dataset;
  if (!place || !script) return;
  const lines = script.value.split("\n");
  // The server counts characters, and the text area UTF-16 units.
  const before = [...lines.slice(0, place.line - 1), [...(lines[place.line - 1] ?? "")].slice(0, place.column - 1).join("")];
  const start = before.join("\n").length;
  script.focus();
  script.setSelectionRange(start, start + script.value.slice(start).match(/^[\p{L}\p{N}_]*/u)[0].length);
}

function saveWhileTyping() {
  const status = document.getElementById("saving");
  let timer = null;
  async function save() {
    clearTimeout(timer);
    const body = new URLSearchParams(new FormData(editor));
    const response = await fetch(editor.getAttribute("action"), { method: "POST", headers: QUIETLY, body }).catch(() => null);
    const isSaved = response?.status === 204;
    if (isSaved && String(body) === String(new URLSearchParams(new FormData(editor)))) timer = null;
    status.textContent = isSaved ? status.dataset.saved : status.dataset.failed;
  }
  editor.addEventListener("input", () => {
    clearTimeout(timer);
    status.textContent = "";
    timer = setTimeout(save, SAVE_DELAY_MS);
  });
  editor.addEventListener("submit", () => (timer = clearTimeout(timer)));
  addEventListener("beforeunload", (event) => timer && event.preventDefault());
}

guardForms();
document.querySelectorAll("[data-refresh]").forEach(keepFresh);
addEventListener("click", ({ target }) => {
  if (target.dataset.line) goToError();
  if (target.closest(".grid td") && getSelection().isCollapsed) target.closest("td").classList.toggle("open");
});
if (editor) {
  saveWhileTyping();
  goToError();
  editor.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) editor.requestSubmit(editor.querySelector("[value=run]"));
  });
}
