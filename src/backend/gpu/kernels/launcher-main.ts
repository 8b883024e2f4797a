// The launcher's entry.

import { send, tieToParent } from './compile-child.js';
import { relay } from './launcher.js';

tieToParent();
// The program may have ended before that, and the launcher's own children would then keep it alive.
process.on('disconnect', () => process.exit());
if (!process.connected) process.exit();
process.on('message', relay(send));
