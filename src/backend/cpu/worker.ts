// The entry of the CPU device's worker threads.

import { serve } from './pool/serve.js';
import { ROUTINES } from './routines.js';

serve(ROUTINES);
