// Put the outputs for one picture into words. The answer is every label that is `present`.
function describe({ probabilities, present, unknown }) {
  const shown = likeliestFirst(probabilities).filter((number, rank) => rank < 5 || present[number]);
  const bars = shown.map((number) => {
    const share = probabilities[number];
    const limit = MODEL.thresholds[number];
    const [text, limitText] = toldApart(100 * share, 100 * limit, 1);
    const isChosen = Boolean(present[number]);
    return { name: MODEL.classes[number], share, text: `${text}%`, limit, limitText: `needs ${limitText}%`, isChosen };
  });
  const labels = bars.filter((bar) => bar.isChosen).map((bar) => bar.name);
  return { heading: unknown?.[0] ? "None of these" : labels.join(", ") || "No label", bars };
}

{% include "answers/told_apart.js" %}
