// Trades the link's token for a session.
(async () => {
	const door = /** @type {HTMLElement} */ (document.querySelector(".door"));
	door.hidden = true;
	try {
		const link = location.href;
		history.replaceState(null, "", "/");
		const response = await fetch(link, { method: "POST" });
		if (!response.ok) throw new Error((await response.json()).detail);
		localStorage.setItem("hutch-session", (await response.json()).session);
		location.replace("/");
	} catch (error) {
		door.append(`That did not work: ${error}`);
		door.hidden = false;
	}
})();
