// Long lists, a page at a time.

import { h } from "./dom.js";
import { button } from "./widgets.js";

export const pageSize = 50;

/** Returns what cuts the current page from a list, with the buttons that turn it. @param {() => void} draw */
export function pager(draw) {
	let first = 0;

	/** @param {number} pages */
	const turn = (pages) => () => {
		first += pages * pageSize;
		draw();
	};

	return {
		rewind() {
			first = 0;
		},
		/** @template T @param {T[]} all @returns {[page: T[], controls: Child]} */
		cut(all) {
			while (first > 0 && first >= all.length) first -= pageSize;
			const page = all.slice(first, first + pageSize);
			const last = first + page.length;
			const controls = turner(
				`${first + 1}–${last} of ${all.length.toLocaleString("en")}`,
				first > 0 && button("Previous", turn(-1)),
				last < all.length && button("Next", turn(1)),
			);
			return [page, all.length > pageSize && controls];
		},
	};
}

/** @param {string} where @param {Child[]} buttons */
export const turner = (where, ...buttons) => h("footer", "row", h("span", "grow muted small", where), buttons);
