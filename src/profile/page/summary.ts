// The figures at the top: for each device, how much of its time it worked, and why it did not for the rest.

import { showBytes, showCount, showShare, showTime } from '../format.js';
import type { Cause } from '../model.js';
import type { DeviceData } from '../report.js';
import { devices, profile } from './data.js';
import { byId, element, swatch } from './dom.js';

function deviceSummary({ name, info, detail, activity, streams, spans, peakBytes }: DeviceData): HTMLElement {
  const whole = activity.end - activity.start;
  const about = ` ${info.model}${detail === 'graphs' ? ' · graphs timed whole' : ''}`;
  const heading = element('h3', {}, name, element('span', { className: 'quiet' }, about));
  if (spans === 0) return element('div', { className: 'panel' }, heading, element('p', {}, 'It ran nothing.'));
  const figures = Object.entries({
    Duration: showTime(whole),
    Busy: showShare(activity.busyUs / (whole || 1)),
    Overlapped: showShare(activity.overlapUs / (whole || 1)),
    'Peak memory': showBytes(peakBytes),
    Streams: showCount(streams),
    Spans: showCount(spans),
  }).map(([term, value]) => element('div', {}, element('dt', {}, term), element('dd', {}, value)));
  const parts = [
    { colour: 'kernel', text: 'busy', us: activity.busyUs },
    ...Object.entries(activity.idleUs)
      .sort((a, b) => b[1] - a[1])
      .map(([cause, us]) => ({ colour: `idle-${cause}`, text: profile.causes[cause as Cause], us })),
  ];
  const shares = parts.map(({ colour, us }) => {
    const share = swatch(colour, '');
    share.style.flex = `${(1000 * us) / whole} 0 0`;
    return share;
  });
  const keys = parts.map(({ colour, text, us }) =>
    element('span', {}, swatch(colour), element('b', {}, showTime(us)), ` ${text}`),
  );
  return element(
    'div',
    { className: 'panel' },
    heading,
    element('dl', { className: 'figures' }, ...figures),
    element('div', { className: 'shares' }, ...shares),
    element('div', { className: 'legend' }, ...keys),
  );
}

export function startSummary(): void {
  document.title = `${profile.title} · Freshet profile`;
  byId('title').textContent = profile.title;
  const notes = [...profile.notes, ...devices.flatMap(({ name, notes }) => notes.map((note) => `${name}: ${note}`))];
  byId('notes').append(...notes.map((note) => element('li', {}, note)));
  byId('summary').append(...devices.map(deviceSummary));
}
