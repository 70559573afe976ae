// Write a number and its limit with at least these decimals, and with enough to tell them apart.
function toldApart(number, limit, decimals) {
  const texts = [number.toFixed(decimals), limit.toFixed(decimals)];
  return texts[0] === texts[1] && number !== limit && decimals < 8 ? toldApart(number, limit, decimals + 1) : texts;
}
