// The video element, with a fallback to thumbnails from a contact sheet.

// biome-ignore lint/correctness/noUnusedVariables: report.js uses this class.
class Player {
  #element = getElement("player", HTMLVideoElement);
  #thumbnail = getElement("thumbnail", HTMLDivElement);
  #notice = getElement("notice", HTMLParagraphElement);
  #timeOutput = getElement("playback-time", HTMLOutputElement);
  #grid;
  #onTimeChange;
  /** @type {VideoEntry | null} */
  #video = null;
  #currentSeconds = 0;

  /**
   * @param {ContactSheetGrid} grid
   * @param {(seconds: number) => void} onTimeChange
   */
  constructor(grid, onTimeChange) {
    this.#grid = grid;
    this.#onTimeChange = onTimeChange;
    this.#thumbnail.style.backgroundSize = `${100 * grid.columnCount}% ${100 * grid.rowCount}%`;
    this.#element.addEventListener("error", () => this.#showFallback());
    this.#element.addEventListener("loadedmetadata", () => {
      // The width is 0 if the browser can decode only the audio.
      if (this.#element.videoWidth === 0) this.#showFallback();
    });
    this.#element.addEventListener("timeupdate", () => this.#synchroniseTime());
    this.#element.addEventListener("play", () => this.#animatePlayback());
  }

  get currentSeconds() {
    return this.#currentSeconds;
  }

  get #durationSeconds() {
    return this.#video?.durationSeconds ?? 0;
  }

  /** @param {VideoEntry} video */
  loadVideo(video) {
    this.#video = video;
    this.#element.hidden = false;
    this.#thumbnail.hidden = true;
    this.#notice.hidden = true;
    if (video.videoUrl) {
      this.#element.src = video.videoUrl;
    } else {
      this.#showFallback();
    }
    this.#setTime(0);
  }

  /** @param {number} seconds */
  seekTo(seconds) {
    this.#setTime(clamp(seconds, 0, this.#durationSeconds));
    if (!this.#element.hidden) this.#element.currentTime = this.#currentSeconds;
  }

  togglePlayback() {
    if (this.#element.hidden) return;
    if (this.#element.paused) {
      // The promise is rejected if playback is interrupted. The "error" listener handles the rest.
      this.#element.play().catch(() => {});
    } else {
      this.#element.pause();
    }
  }

  #showFallback() {
    const sheetUrl = this.#video?.contactSheetUrl;
    this.#element.pause();
    this.#element.hidden = true;
    this.#thumbnail.hidden = !sheetUrl;
    this.#thumbnail.style.backgroundImage = sheetUrl ? `url("${sheetUrl}")` : "";
    this.#notice.hidden = false;
    this.#notice.textContent = sheetUrl
      ? "This browser cannot play the video, so these are thumbnails."
      : "The video is not where this page expects it. Make the report again with --videos.";
  }

  /** "timeupdate" fires only a few times per second, too rarely for a smooth playhead. */
  #animatePlayback() {
    this.#synchroniseTime();
    if (!this.#element.paused) requestAnimationFrame(() => this.#animatePlayback());
  }

  #synchroniseTime() {
    if (this.#element.hidden || this.#element.readyState === HTMLMediaElement.HAVE_NOTHING) return;
    this.#setTime(this.#element.currentTime);
  }

  /** @param {number} seconds */
  #setTime(seconds) {
    this.#currentSeconds = seconds;
    this.#timeOutput.textContent = `${formatTime(seconds)} / ${formatTime(this.#durationSeconds)}`;
    this.#selectThumbnail(seconds / this.#durationSeconds);
    this.#onTimeChange(seconds);
  }

  /** @param {number} fraction Of the video's duration. */
  #selectThumbnail(fraction) {
    const { columnCount, rowCount } = this.#grid;
    const tileCount = columnCount * rowCount;
    const tileIndex = Math.min(Math.floor(fraction * columnCount * rowCount), tileCount - 1);
    const xPercent = (100 * (tileIndex % columnCount)) / (columnCount - 1);
    const yPercent = (100 * Math.floor(tileIndex / columnCount)) / (rowCount - 1);
    this.#thumbnail.style.backgroundPosition = `${xPercent}% ${yPercent}%`;
  }
}
