// Embeds the fatbin at the path DLF_FATBIN.
        .section .rodata
        .balign 16
        .global dlf_kernel_image
        .hidden dlf_kernel_image
dlf_kernel_image:
        .incbin DLF_FATBIN

        .section .note.GNU-stack, "", %progbits
