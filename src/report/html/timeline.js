// @ts-check
// Gives each timeline buttons and a slider to step through it. Without this, all steps simply show.

/** @param {Element} timeline */
function addControls(timeline) {
  const rows = [...timeline.querySelectorAll("tbody tr")];
  const slider = Object.assign(document.createElement("input"), { type: "range", min: "0", max: `${rows.length}` });
  slider.setAttribute("aria-label", "Steps shown");

  /** @param {number} count */
  function show(count) {
    slider.valueAsNumber = count;
    rows.forEach((row, place) => {
      row.classList.toggle("later", place >= slider.valueAsNumber);
      row.classList.toggle("current", place + 1 === slider.valueAsNumber);
    });
  }

  /** @param {string} label @param {() => number} count */
  function button(label, count) {
    return Object.assign(document.createElement("button"), { textContent: label, onclick: () => show(count()) });
  }

  const controls = document.createElement("nav");
  controls.append(
    button("Start", () => 0),
    button("Back", () => slider.valueAsNumber - 1),
    button("Next", () => slider.valueAsNumber + 1),
    slider,
  );
  slider.oninput = () => show(slider.valueAsNumber);
  const section = document.createElement("section");
  timeline.replaceWith(section);
  section.append(controls, timeline);
  show(rows.length);
}

document.querySelectorAll(".timeline").forEach(addControls);
