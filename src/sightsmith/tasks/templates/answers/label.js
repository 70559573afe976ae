// Put the outputs for one picture into words. The answer is the likeliest class.
function describe({ probabilities, unknown }) {
  const likeliest = likeliestFirst(probabilities).slice(0, 5);
  const bars = likeliest.map((number) => ({
    name: MODEL.classes[number],
    share: probabilities[number],
    text: `${(100 * probabilities[number]).toFixed(1)}%`,
  }));
  return { heading: unknown?.[0] ? "None of these" : bars[0].name, bars };
}
