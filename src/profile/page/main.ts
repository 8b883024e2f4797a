// The report's entry.

import { startRoofline } from './roofline.js';
import { startSummary } from './summary.js';
import { startTable } from './table.js';
import { startTimeline } from './timeline.js';

startSummary();
startTable();
startRoofline();
// Last, since its width depends on whether the page needs a scroll bar.
startTimeline();
