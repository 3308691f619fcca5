// A control with consequences ignores a click that may have been meant for what was there a moment before.

const SETTLE_MILLISECONDS = 500;
const CONTROLS = "[data-consequential]";
const seen = new WeakMap();

/** Marks a control that acts at once, with no further question. */
export function consequential(control) {
  control.dataset.consequential = "";
  return control;
}

/** Where it is on the screen, and in a `layout` that scrolling does not change. Null while it cannot be clicked. */
function placeOf(control) {
  const dialog = document.querySelector("dialog[open]");
  const box = control.getBoundingClientRect();
  if (!box.width || (dialog && !dialog.contains(control))) return null;
  let [x, y, extent] = [box.x, box.y, 0];
  for (let outer = control.parentElement; outer; outer = outer.parentElement) {
    x += outer.scrollLeft;
    y += outer.scrollTop;
    extent += outer.scrollHeight;
  }
  return { screen: [box.x, box.y].map(Math.round).join(), layout: [x, y, extent].map(Math.round).join() };
}

function measure() {
  for (const control of document.querySelectorAll(CONTROLS)) {
    let { place: before, timer } = seen.get(control) ?? {};
    const place = placeOf(control);
    if (place && (!before || (place.screen !== before.screen && place.layout !== before.layout))) {
      clearTimeout(timer);
      control.ariaDisabled = "true";
      timer = setTimeout(() => (control.ariaDisabled = null), SETTLE_MILLISECONDS);
    }
    seen.set(control, { place, timer });
  }
}

function screenClick(event) {
  const control = event.target.closest(CONTROLS);
  // `detail` counts the clicks in a row. A key has none, and reaches the focused control wherever that has moved.
  if (!control || event.detail === 0) return;
  measure();
  if (control.ariaDisabled || event.detail > 1) {
    event.preventDefault();
    event.stopPropagation();
  }
}

new MutationObserver(measure).observe(document.body, {
  subtree: true,
  childList: true,
  attributeFilter: ["hidden", "open"],
});
for (const type of ["input", "pointermove", "resize", "scroll"]) addEventListener(type, measure, { capture: true });
addEventListener("click", screenClick, { capture: true });
