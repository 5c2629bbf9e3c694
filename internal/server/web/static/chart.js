// Draws a pulse.

import { svg } from "./dom.js";

/**
 * The newest value is at the right, and room values fill the width. The scale reaches floor at least, so that idling looks flat.
 * @param {number[]} values @param {number} room @param {number} floor @param {string} label
 */
export function chart(values, room, floor, label) {
	const top = Math.max(floor, ...values) * 1.1;
	const x = (/** @type {number} */ i) => (100 - ((values.length - 1 - i) * 100) / (room - 1)).toFixed(2);
	const line = values.map((value, i) => `${x(i)},${(39 - (value / top) * 38).toFixed(2)}`).join(" ");
	return svg(
		"svg",
		{ class: "chart", viewBox: "0 0 100 40", preserveAspectRatio: "none", role: "img", "aria-label": label },
		svg("path", { d: "M0 39H100" }),
		values.length > 1 && [svg("polygon", { points: `${x(0)},39 ${line} 100,39` }), svg("polyline", { points: line })],
	);
}
