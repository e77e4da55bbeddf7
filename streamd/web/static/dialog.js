// A question or a form in a dialog of its own, so that no reply can land in another.

import { $, button, fill, make } from "./page.js";

/**
 * Resolves to whether it was done. `send` is given the fields' values and the form, and throws an
 * error to keep the dialog open. An error's `choices` are offered as buttons.
 */
export function dialog({ title, text, fields = [], verb, isDangerous, send }) {
  const trouble = make("div.error", { role: "alert" }), cancel = button("Cancel", () => element.close());
  const submit = make(`button.${isDangerous ? "danger" : "primary"}`, {}, verb);
  const inputs = make("fieldset", {}, fields, make("footer", {}, trouble, make("div.actions", {}, submit, cancel)));
  const form = make("form", {}, make("h2", {}, title), text && make("p", {}, text), inputs);
  const element = make("dialog", { ariaLabel: title }, form);
  let isDone = false;

  /** A request that has been sent cannot be taken back, so there is no way out until it ends. */
  function setBusy(isBusy) {
    inputs.disabled = cancel.hidden = isBusy;
    submit.textContent = isBusy ? "Working…" : verb;
  }

  form.onsubmit = async (event) => {
    event.preventDefault();
    const values = Object.fromEntries(new FormData(form));
    fill(trouble);
    setBusy(true);
    try {
      await send(values, form);
      isDone = true;
    } catch (error) {
      const choices = Object.entries(error.choices ?? {}).map(([label, choose]) => button(label, choose));
      fill(trouble, make("p", {}, error.message), make("div.actions", {}, choices));
    }
    setBusy(false);
    if (isDone) element.close();
    else ($("button", trouble) ?? $("input", form) ?? cancel).focus();
  };
  element.oncancel = (event) => inputs.disabled && event.preventDefault();
  document.body.append(element);
  element.showModal();
  if (!fields.length) cancel.focus();
  return new Promise((resolve) => {
    element.onclose = () => {
      if (inputs.disabled) return element.showModal(); // browsers close it at a second Escape
      element.remove();
      resolve(isDone);
    };
  });
}
