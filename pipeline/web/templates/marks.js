// The time that was not labelled, according to a video's marks.
/* biome-ignore-all lint/correctness/noUnusedVariables: report.js uses these functions. */

/**
 * @param {Mark[]} marks
 * @param {string | null} className If null, only the marks for all classes are selected.
 */
function selectMarks(marks, className) {
  return marks.filter((mark) => mark.className === null || mark.className === className);
}

/**
 * @param {Mark[]} marks In order of time.
 * @returns {TimeRange[]}
 */
function findGaps(marks) {
  const gaps = [];
  let startSeconds = 0;
  for (const mark of marks) {
    if (mark.startSeconds > startSeconds)
      gaps.push({ startSeconds, endSeconds: mark.startSeconds });
    startSeconds = Math.max(startSeconds, mark.endSeconds);
  }
  return [...gaps, { startSeconds, endSeconds: Infinity }];
}

/**
 * Time that is labelled for no displayed class is in two ranges, so it is shaded twice.
 * @param {Mark[]} marks
 * @param {string | null} className The displayed class, or null for all.
 */
function findUnlabelledRanges(marks, className) {
  if (marks.length === 0) return [];
  const completeMarks = selectMarks(marks, className);
  return [...findGaps(completeMarks), ...findGaps(className === null ? marks : completeMarks)];
}

/**
 * @param {Segment} segment
 * @param {string} className
 * @param {Mark[]} marks
 */
function isOutsideMarks(segment, className, marks) {
  if (marks.length === 0) return false;
  const midpointSeconds = (segment.startSeconds + segment.endSeconds) / 2;
  return !selectMarks(marks, className).some(
    (mark) => mark.startSeconds <= midpointSeconds && midpointSeconds <= mark.endSeconds,
  );
}
