// Put the outputs for one picture into words. The probabilities are not calibrated, so the score is shown instead.
function describe({ probabilities, novelty: [score] }) {
  const heading = MODEL.classes[likeliestFirst(probabilities)[0]];
  if (!MODEL.scoreLimit) return { heading, bars: [] };
  const [text, limitText] = toldApart(score, MODEL.scoreLimit, 3);
  const share = Math.min(1, score / (2 * MODEL.scoreLimit));
  return { heading, bars: [{ name: "score", share, text, limit: 0.5, limitText: `limit ${limitText}` }] };
}

{% include "answers/told_apart.js" %}
